"""Preprocessing of images, audio and long texts, shared by training and serving."""
