"""The Markov chain methods that every Boltzmann machine shares. A model supplies a `Path`, and these do the rest."""
