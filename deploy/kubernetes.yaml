# Needs a volume claim, kimcnn-models, that holds the numbered versions of saved_models/NAME, and:
#   kubectl create configmap kimcnn --from-file=deploy/models.config \
#     --from-file=deploy/batching.config --from-file=deploy/monitoring.config
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kimcnn
spec:
  replicas: 2
  selector:
    matchLabels: { app: kimcnn }
  template:
    metadata:
      labels: { app: kimcnn }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      containers:
        - name: serving
          image: tensorflow/serving:2.20.0
          args:
            - --model_config_file=/config/models.config
            - --model_config_file_poll_wait_seconds=5
            - --enable_batching=true
            - --batching_parameters_file=/config/batching.config
            - --monitoring_config_file=/config/monitoring.config
          ports:
            - { name: grpc, containerPort: 8500 }
            - { name: rest, containerPort: 8501 }
          startupProbe:
            # The port opens only when the first version has loaded. This allows that 10 minutes.
            httpGet: { path: /monitoring/prometheus/metrics, port: rest }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            # Unlike the status page, this fails until a version is loaded.
            httpGet: { path: /v1/models/kimcnn/metadata, port: rest }
            periodSeconds: 5
          livenessProbe:
            # This answers even if every version is unloaded, so only a hung server is restarted.
            httpGet: { path: /monitoring/prometheus/metrics, port: rest }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1536Mi }
            limits: { memory: 3Gi } # a roll-out holds two versions; docs/speed.md gives MR's peak
          volumeMounts:
            - { name: models, mountPath: /models/kimcnn, readOnly: true }
            - { name: config, mountPath: /config, readOnly: true }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: kimcnn-models, readOnly: true }
        - name: config
          configMap: { name: kimcnn }
---
apiVersion: v1
kind: Service
metadata:
  name: kimcnn
spec:
  selector: { app: kimcnn }
  ports:
    - { name: grpc, port: 8500 }
    - { name: rest, port: 8501 }
