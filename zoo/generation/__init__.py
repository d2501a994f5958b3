"""Decoding algorithms: beam search, CTC rescoring and Viterbi decoding."""
