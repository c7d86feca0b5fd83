"""Files of token ids: Megatron's, and flat arrays."""
