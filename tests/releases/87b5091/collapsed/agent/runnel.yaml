{
  "state": "{folder of agent}/state",
  "publications": {
    "main": {
      "source": "postgresql://postgres@{server}/collapsed_source",
      "tables": [
        {
          "name": "public.*",
          "time": "time",
          "primary_tags": [
            "host"
          ]
        }
      ]
    }
  },
  "subscriptions": {
    "main": {
      "from": "main",
      "target": "postgresql://postgres@{server}/collapsed_target"
    }
  }
}