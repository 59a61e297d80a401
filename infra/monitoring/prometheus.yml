global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# By DNS, so that every container of a scaled service is found.
scrape_configs:
  - job_name: runreel-stream
    dns_sd_configs:
      - {names: [stream], type: A, port: 9464}
  - job_name: runreel-sink
    dns_sd_configs:
      - {names: [sink], type: A, port: 9464}
