# MODEL=mr docker compose -f deploy/compose.yaml up
services:
  serving:
    image: tensorflow/serving:2.20.0
    command:
      - --model_config_file=/config/models.config
      - --model_config_file_poll_wait_seconds=5
      - --enable_batching=true
      - --batching_parameters_file=/config/batching.config
      - --monitoring_config_file=/config/monitoring.config
    volumes:
      - ../saved_models/${MODEL:-mr}:/models/kimcnn:ro
      - ./:/config:ro
    ports:
      - 127.0.0.1:8500:8500 # gRPC
      - 127.0.0.1:8501:8501 # REST
    healthcheck:
      # The image has no curl, so bash opens the port.
      test: ["CMD", "bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/8501"]
      interval: 10s
      start_period: 600s # the port opens only when the first version has loaded
    restart: unless-stopped
