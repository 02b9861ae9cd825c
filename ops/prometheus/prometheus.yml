global:
  scrape_interval: 10s
  evaluation_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: interlock
    # Docker's DNS answers a service's name with the address of every replica.
    dns_sd_configs:
      - names: [parse, check, plan, execute, verify, commit]
        type: A
        port: 9464
        refresh_interval: 10s
