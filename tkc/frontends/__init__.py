"""The ways to get a kernel: from `.tk` source, and as the gradient of another."""
