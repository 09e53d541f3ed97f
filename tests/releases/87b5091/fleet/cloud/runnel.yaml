{
  "state": "{folder of cloud}/state",
  "subscriptions": {
    "all": {
      "from": "peer://*/plant",
      "target": "postgresql://postgres@{server}/fleet_cloud",
      "origin_column": "box",
      "deletes": "ignore"
    }
  },
  "listen": "{address of cloud}",
  "peers": {
    "one": {
      "token": "onetoken-of-the-tests-5f0c9a71d2e84b36",
      "offers": [
        "plant"
      ]
    },
    "two": {
      "token": "twotoken-of-the-tests-5f0c9a71d2e84b36",
      "offers": [
        "plant"
      ]
    }
  }
}