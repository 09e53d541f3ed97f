{
  "state": "{folder of agent}/state",
  "publications": {
    "main": {
      "source": "postgresql://postgres@{server}/copying_source"
    }
  },
  "subscriptions": {
    "main": {
      "from": "main",
      "target": "postgresql://postgres@{server}/copying_target"
    }
  }
}