"""How an agent talks to the control plane. link.py has the interface and its errors.

api_link.py implements it over HTTP, and log_link.py over Kafka, for `tenure agent --kafka`.
`tenure up` uses `InProcessLink` in runtime/local_agent.py, an `ApiLink` that skips HTTP if it can.
host_token.py and trust.py keep the link's token and trusted certificates up to date.
"""
