apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - daemonset.yaml
images:
  # Set newName to where you pushed the image.
  - name: pluginwatcher
    newTag: 0.8.0
