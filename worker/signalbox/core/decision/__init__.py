"""From requests and a policy to certificates. Nothing here changes any state."""
