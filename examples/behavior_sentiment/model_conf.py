"""DistilBERT, fine-tuned on SST-2. It needs the extra `hf`, and downloads 270 MB."""

from transformers import pipeline

model = pipeline("text-classification", model="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
