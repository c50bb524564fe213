# kubectl apply -k serving
resources: [kubernetes.yaml]
configMapGenerator:
  - name: msf-config
    files: [config/models.config, config/monitoring.config]
