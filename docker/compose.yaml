# On the CPU: FILBERT_API_KEYS=name:key docker compose -f docker/compose.yaml up -d
name: filbert
services:
  filbert:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      FILBERT_API_KEYS: ${FILBERT_API_KEYS:?set it to name:key, with a secret key of 16 characters or more}
      FILBERT_DATABASE_URL: ${FILBERT_DATABASE_URL:-}
    ports:
      - ${FILBERT_LISTEN:-127.0.0.1:8000}:8000
    volumes:
      - data:/data
    tmpfs:
      - /tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    stop_grace_period: 40s  # for the checkpoints of running jobs
volumes:
  data:
