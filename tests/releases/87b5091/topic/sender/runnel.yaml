{
  "state": "{folder of sender}/state",
  "publications": {
    "main": {
      "source": "postgresql://postgres@{server}/topic_source",
      "heartbeat": "1h"
    }
  },
  "subscriptions": {
    "main": {
      "from": "main",
      "target": "kafka://{broker}/topic-of-release",
      "partitions": 2
    }
  }
}