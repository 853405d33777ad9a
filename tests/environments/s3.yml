# A real S3 server.
channels: [conda-forge, nodefaults]
dependencies:
  - seaweedfs=4.18
