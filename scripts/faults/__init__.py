"""The fault suite: workers under load on real Kafka and Redis, and a check of what a read_committed reader then sees.

python -m scripts.faults --faults 200
python -m scripts.faults --faults 1000 --rate 100 --brokers 3 --upgrade --failover --gateways
"""
