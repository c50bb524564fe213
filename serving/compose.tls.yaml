# MSF_EXPORT=/path/to/export MSF_SSL_CONFIG=/path/to/ssl.config MSF_ADDRESS=THIS_MACHINE docker compose -f compose.tls.yaml up

services:
  tls:
    image: tensorflow/serving:2.20.0
    init: true
    entrypoint: [tensorflow_model_server]
    command:
      - --port=8500
      # TLS covers gRPC alone, so REST is off.
      - --rest_api_port=0
      - --ssl_config_file=/secrets/ssl.config
      - --model_config_file=/config/models.config
      - --model_config_file_poll_wait_seconds=30
      - --max_num_load_retries=2
      - --load_retry_interval_micros=5000000
    ports:
      - "${MSF_ADDRESS:-127.0.0.1}:8500:8500"
    volumes:
      - type: bind
        source: ${MSF_EXPORT:?Set MSF_EXPORT to the full path of an export directory}/saved_model
        target: /models/msf
        read_only: true
      - ./config:/config:ro
      - type: bind
        source: ${MSF_SSL_CONFIG:?Set MSF_SSL_CONFIG to the full path of the SSL config}
        target: /secrets/ssl.config
        read_only: true
    restart: unless-stopped
