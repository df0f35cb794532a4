# Scrapes every API. The token is any person's: `tenure token create prometheus --role auditor`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tenure
    scheme: https
    authorization:
      credentials_file: /etc/prometheus/tenure.token
    tls_config:
      ca_file: /etc/prometheus/tenure.crt
    static_configs:
      - targets: ["head.example:8443"]
