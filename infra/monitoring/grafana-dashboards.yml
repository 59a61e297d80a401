apiVersion: 1
providers:
  - name: runreel
    type: file
    options:
      path: /etc/grafana/dashboards
