{
  "state": "{folder of agent}/state",
  "publications": {
    "main": {
      "source": "postgresql://postgres@{server}/cutover_source"
    }
  },
  "subscriptions": {
    "main": {
      "from": "main",
      "target": "postgresql://postgres@{server}/cutover_target",
      "schema": "full"
    }
  }
}