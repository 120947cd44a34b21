# Scraping and alerts, for the Prometheus operator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scrape.yaml, alerts.yaml]
