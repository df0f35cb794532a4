"""How an agent talks to the control plane. link.py has the interface and its errors.

api_link.py implements it over HTTP, and log_link.py over Kafka, for `tenure agent --kafka`.
"""
