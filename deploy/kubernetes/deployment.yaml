apiVersion: apps/v1
kind: Deployment
metadata:
  name: yarn-router
spec:
  replicas: 2
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: yarn-router
  template:
    metadata:
      labels:
        app.kubernetes.io/name: yarn-router
    spec:
      # The preStop pause, then hold_seconds for the calls in flight, and a margin.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # The Service's variables would start with YARN_ROUTER_, as settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: yarn-router
      containers:
        - name: router
          image: yarn-router
          env:
            - name: YARN_ROUTER_CONFIG
              value: /etc/yarn-router/router.toml
            - name: YARN_ROUTER_STORE
              valueFrom:
                secretKeyRef:
                  name: yarn-router
                  key: store
          ports:
            - {name: rpc, containerPort: 8050}
            - {name: grpc, containerPort: 8051}
            - {name: scheduler, containerPort: 8053}
            - {name: http, containerPort: 8089}
          # With tls_certificate, all three need `scheme: HTTPS`.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # SIGTERM closes the ports, so it must wait until every node has stopped sending connections here.
            preStop:
              exec:
                command: [sleep, "10"]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/yarn-router, readOnly: true}
            - {name: state, mountPath: /var/lib/yarn-router}
            # The first router on an empty store takes this token instead of making one. The CLI finds it here too.
            - {name: admin-token, mountPath: /var/lib/yarn-router/admin-token, subPath: admin-token, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap:
            name: yarn-router
        - name: state
          emptyDir: {}
        - name: admin-token
          secret:
            secretName: yarn-router
            defaultMode: 288 # 0440
            items:
              - {key: admin-token, path: admin-token}
        - name: tmp
          emptyDir: {}
