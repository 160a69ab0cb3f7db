apiVersion: v2
name: fairgate
description: An HTTP reverse proxy that decides who goes next
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"  # For the preStop sleep action.
