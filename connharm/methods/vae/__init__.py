"""The site-conditional variational autoencoder. Only its training imports torch."""

from connharm.methods.vae.estimator import SiteVAE, require_backend

__all__ = ["SiteVAE", "require_backend"]
