# On AMD or Intel GPUs. RENDER_GROUP is the number that `stat -c %g /dev/dri/renderD128` prints.
name: filbert
services:
  filbert:
    extends: {file: compose.yaml, service: filbert}
    devices:
      - /dev/dri
    group_add:
      - ${RENDER_GROUP:?set it to the number of the group that owns /dev/dri/renderD128}
volumes:
  data:
