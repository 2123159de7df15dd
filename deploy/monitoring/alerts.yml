groups:
  - name: yarn-router
    rules:
      - alert: YarnRouterDown
        expr: up{job="yarn-router"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Router {{ $labels.instance }} does not answer Prometheus."
      - alert: YarnRouterStoreDown
        expr: yarn_router_store_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Router {{ $labels.instance }} cannot write to the state store, so it cannot submit new jobs."
      - alert: YarnRouterNoMemberTakesJobs
        expr: max by (job) (yarn_router_sub_cluster_healthy * yarn_router_sub_cluster_active) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No sub-cluster is both healthy and active, so new jobs cannot be placed."
      - alert: YarnRouterMemberUnhealthy
        expr: min by (job, sub_cluster) (yarn_router_sub_cluster_healthy) == 0 and max by (job, sub_cluster) (yarn_router_sub_cluster_active) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Sub-cluster {{ $labels.sub_cluster }} is active but not healthy, so it gets no new jobs. Run `yarn-router doctor`."
      - alert: YarnRouterTellsCallersToWait
        expr: sum by (job) (rate(yarn_router_call_errors_total{kind="try_later"}[5m])) / sum by (job) (rate(yarn_router_call_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The routers tell more than 1% of calls to try later."
      - alert: YarnRouterStoreSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(yarn_router_store_seconds_bucket{operation="swap_homes"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The state store takes more than half a second for over 1% of writes of application records, which slows submits."
      - alert: YarnRouterPoliciesDiffer
        expr: max by (job) (yarn_router_policy_version) > min by (job) (yarn_router_policy_version)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The routers use different versions of the placement policy."
      - record: yarn_router:tls_certificate_days_left
        expr: yarn_router_tls_certificate_left_seconds / 86400
      - alert: YarnRouterCertificateEndsSoon
        expr: yarn_router:tls_certificate_days_left < 14
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of router {{ $labels.instance }} ends within 14 days. Replace its files, and run `yarn-router doctor`."
      - alert: YarnRouterCertificateEnds
        expr: yarn_router:tls_certificate_days_left < 2
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of router {{ $labels.instance }} ends within 2 days, and HTTPS and gRPC will then fail."
      # Whatever the site's ticket life, a ticket that is being renewed keeps at least a quarter of it.
      - alert: YarnRouterTicketsRunOut
        expr: yarn_router_kerberos_tickets_left_seconds <= 0.2 * max_over_time(yarn_router_kerberos_tickets_left_seconds[2d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Router {{ $labels.instance }} cannot renew its Kerberos tickets, and will lose its sub-clusters when they end. Run `yarn-router doctor`."
