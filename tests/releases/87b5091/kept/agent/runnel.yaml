{
  "state": "{folder of agent}/state",
  "publications": {
    "main": {
      "source": "postgresql://postgres@{server}/kept_source"
    }
  },
  "subscriptions": {
    "main": {
      "from": "main",
      "target": "postgresql://postgres@{server}/kept_target"
    }
  }
}