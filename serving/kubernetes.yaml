# It needs a volume claim named msf-export that holds an export directory.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: msf
spec:
  replicas: 1
  selector:
    matchLabels: {app: msf}
  template:
    metadata:
      labels: {app: msf}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      # The official image is for this alone.
      nodeSelector: {kubernetes.io/arch: amd64}
      # The server has no handler for SIGTERM, and as process 1 would ignore it.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65534}
      containers:
        - name: server
          image: tensorflow/serving:2.20.0
          command: [tensorflow_model_server]
          args:
            - --port=8500
            - --rest_api_port=8501
            - --model_config_file=/config/models.config
            - --model_config_file_poll_wait_seconds=30
            - --max_num_load_retries=2
            - --load_retry_interval_micros=5000000
            - --monitoring_config_file=/config/monitoring.config
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: http, containerPort: 8501}
          # Status answers 200 while a model is still loading. Metadata does so only once it is loaded.
          startupProbe:
            httpGet: {path: /v1/models/msf/metadata, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /v1/models/msf/metadata, port: http}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: grpc}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: export, mountPath: /models/msf, subPath: saved_model, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: export
          persistentVolumeClaim: {claimName: msf-export, readOnly: true}
        - name: config
          configMap: {name: msf-config}
---
apiVersion: v1
kind: Service
metadata:
  name: msf
spec:
  type: ClusterIP
  selector: {app: msf}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: http, port: 8501, targetPort: http}
