# Admits only the namespaces that are labelled yarn-router/client=true. The HTTP port takes submits too, so a
# scraper of /metrics is trusted like any client. Egress is open, since the members and the store differ by site.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: yarn-router
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: yarn-router
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              yarn-router/client: "true"
      ports:
        - port: 8050
        - port: 8051
        - port: 8053
        - port: 8089
