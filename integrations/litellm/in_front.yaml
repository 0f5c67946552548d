# app -> LiteLLM -> sar-guard serve -> the model's server
model_list:
  - model_name: guarded
    litellm_params:
      model: openai/smol # After the slash, the name that the model's server knows.
      api_base: os.environ/SAR_GUARD_URL
      api_key: os.environ/SAR_GUARD_API_KEY
    model_info:
      sar_guard: true # For the callback.

litellm_settings:
  callbacks: [sar_guard_callback.guarded]

router_settings:
  num_retries: 0 # Clients try again themselves, and each try costs an answer and its samples.
  disable_cooldowns: true # Or one client's 404 shuts the model to all for some seconds.

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
  always_include_stream_usage: false # Or a stream's verdict would be on a chunk that LiteLLM drops.
