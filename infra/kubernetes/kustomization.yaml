# The stream job and the sink. Kafka, the bucket and the catalog are yours.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - stream.yaml
  - sink.yaml

labels:
  - pairs: {app.kubernetes.io/name: runreel}
    includeSelectors: true

images:
  - name: runreel
    newName: registry.example/runreel
    newTag: 0.1.0

# Its name gets a hash of its content, so a change here restarts the pods.
configMapGenerator:
  - name: runreel
    literals:
      - RUNREEL_KAFKA=kafka.example:9092
      - RUNREEL_WAREHOUSE=s3://bucket.example/runreel
      - RUNREEL_CATALOG_TYPE=sql
      - RUNREEL_LOG_FORMAT=json
      - RUNREEL_METRICS_ADDRESS=0.0.0.0:9464
      - AWS_DEFAULT_REGION=us-east-1
