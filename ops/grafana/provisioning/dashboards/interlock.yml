apiVersion: 1
providers:
  - {name: interlock, folder: Interlock, type: file, options: {path: /etc/grafana/dashboards}}
