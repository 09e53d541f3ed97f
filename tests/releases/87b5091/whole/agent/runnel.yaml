{
  "state": "{folder of agent}/state",
  "publications": {
    "main": {
      "source": "postgresql://postgres@{server}/whole_source"
    }
  },
  "subscriptions": {
    "main": {
      "from": "main",
      "target": "postgresql://postgres@{server}/whole_target",
      "schema": "full"
    }
  }
}