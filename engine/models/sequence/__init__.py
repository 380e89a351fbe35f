"""Models of sequences: taps.py, rnn.py, lstm.py and esn.py.

They learn by bptt.py or ridge.py. The data decides their task: net_forecasting.py, labelling.py or
next_character.py.
"""
