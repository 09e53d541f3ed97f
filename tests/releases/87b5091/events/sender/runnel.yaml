{
  "state": "{folder of sender}/state",
  "publications": {
    "main": {
      "source": "postgresql://postgres@{server}/events_source",
      "heartbeat": "1h"
    }
  },
  "subscriptions": {
    "main": {
      "from": "main",
      "target": "kafka://{broker}/events-of-release",
      "format": "debezium"
    }
  }
}