"""The search in one space, for all folds at once: initialize, refine by gradient steps, and post-process.

Only two programs are compiled: the loss with its gradient in the mapped rows, which all spaces share, and a space's
update. The code around them runs on NumPy for a single fit, and is traced with them in a batch or in `search`.
"""
