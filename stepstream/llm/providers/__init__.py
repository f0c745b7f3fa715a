"""How a `Model` reaches its provider: directly, or through litellm."""
