"""The restricted Boltzmann machine. Its equations and its learning rule are in rbm.py."""
