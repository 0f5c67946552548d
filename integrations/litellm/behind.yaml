# app -> sar-guard serve -> LiteLLM -> the models' servers
# One name must be one model, with no fallback: the answer and its samples are separate requests.
model_list:
  - model_name: small
    litellm_params:
      model: openai/smol # After the slash, the name that the model's server knows.
      api_base: os.environ/SMALL_URL
      api_key: none
  - model_name: large
    litellm_params:
      model: openai/large
      api_base: os.environ/LARGE_URL
      api_key: none

router_settings:
  num_retries: 0 # The guard tries again itself, within its timeout.
  disable_cooldowns: true # Or one refused request shuts the model to all for some seconds.

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
