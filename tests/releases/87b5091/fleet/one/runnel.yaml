{
  "state": "{folder of one}/state",
  "publications": {
    "plant": {
      "source": "postgresql://postgres@{server}/fleet_one",
      "offer_to": {
        "url": "http://{address of cloud}",
        "token": "onetoken-of-the-tests-5f0c9a71d2e84b36"
      }
    }
  }
}