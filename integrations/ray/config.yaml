http_options:
  host: 127.0.0.1 # Beyond loopback, each replica needs SAR_GUARD_API_KEY in its environment.
  port: 8080
  request_timeout_s: 660

applications:
  - name: sar-guard
    import_path: sar_guard_app:build
    args: # The keys of the TOML file of `sar-guard serve`.
      base_url: http://localhost:8000/v1
      threshold: 0.6
      on_uncertain: abstain
    deployments:
      - name: Guard
        ray_actor_options:
          num_cpus: 1
          num_gpus: 0 # 0.25 puts four replicas on each GPU.
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 8
          upscale_delay_s: 15
          downscale_delay_s: 300
