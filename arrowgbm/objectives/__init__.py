"""Training objectives: each defines a link, its valid targets, a base score and the loss's derivatives."""
