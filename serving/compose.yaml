# MSF_EXPORT=/path/to/export docker compose up cpu     (or gpu)

x-server: &server
  # SIGTERM reaches the server only past the image's script, and stops it only if it is not process 1.
  init: true
  entrypoint: [tensorflow_model_server]
  # The server binds every interface and has no authentication, so only this machine may reach it.
  ports:
    - "127.0.0.1:8500:8500"
    - "127.0.0.1:8501:8501"
  volumes:
    - type: bind
      source: ${MSF_EXPORT:?Set MSF_EXPORT to the full path of an export directory}/saved_model
      target: /models/msf
      read_only: true
    - ./config:/config:ro
  restart: unless-stopped

services:
  cpu:
    <<: *server
    profiles: [cpu]
    image: tensorflow/serving:2.20.0
    command:
      - --port=8500
      - --rest_api_port=8501
      - --model_config_file=/config/models.config
      - --model_config_file_poll_wait_seconds=30
      - --max_num_load_retries=2
      - --load_retry_interval_micros=5000000
      - --monitoring_config_file=/config/monitoring.config

  gpu:
    <<: *server
    profiles: [gpu]
    # We found no GPU image of the pinned release. Set this to one that you have tested.
    image: ${MSF_GPU_IMAGE:-tensorflow/serving:latest-gpu}
    command:
      - --port=8500
      - --rest_api_port=8501
      - --model_config_file=/config/models.config
      - --model_config_file_poll_wait_seconds=30
      - --max_num_load_retries=2
      - --load_retry_interval_micros=5000000
      - --monitoring_config_file=/config/monitoring.config
      - --enable_batching
      - --batching_parameters_file=/config/batching.config
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
