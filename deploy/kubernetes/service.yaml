apiVersion: v1
kind: Service
metadata:
  name: yarn-router
spec:
  selector:
    app.kubernetes.io/name: yarn-router
  ports:
    - {name: rpc, port: 8050, targetPort: rpc, appProtocol: tcp}
    - {name: grpc, port: 8051, targetPort: grpc}
    - {name: scheduler, port: 8053, targetPort: scheduler, appProtocol: tcp}
    - {name: http, port: 8089, targetPort: http}
