{
  "state": "{folder of reader}/state",
  "subscriptions": {
    "main": {
      "from": "kafka://{broker}/topic-of-release",
      "target": "postgresql://postgres@{server}/topic_target"
    }
  }
}