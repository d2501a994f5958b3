"""BERT, DistilBERT, MiniLM, RoBERTa and XLM-RoBERTa."""
