global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: lowtide-serve
    static_configs: [{ targets: ["serve:8000"] }]
  - job_name: lowtide-classify
    static_configs: [{ targets: ["classify:9100"] }]
  - job_name: lowtide-archive
    static_configs: [{ targets: ["archive:9100"] }]
  - job_name: lowtide-connect
    static_configs: [{ targets: ["connect:9100"] }]
  - job_name: lowtide-worker
    # Docker's DNS has one address for each replica.
    dns_sd_configs: [{ names: [worker], type: A, port: 9100 }]
  - job_name: lowtide-notify
    # A service that is not running has no such name, and so no target that is down.
    dns_sd_configs: [{ names: [notifier], type: A, port: 9100 }]
