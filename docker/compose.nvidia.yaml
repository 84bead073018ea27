# On NVIDIA GPUs. The host needs the NVIDIA Container Toolkit, and a driver with its graphics libraries.
name: filbert
services:
  filbert:
    extends: {file: compose.yaml, service: filbert}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, graphics, compute, utility]
volumes:
  data:
