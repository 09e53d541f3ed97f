{
  "state": "{folder of two}/state",
  "publications": {
    "plant": {
      "source": "postgresql://postgres@{server}/fleet_two",
      "offer_to": {
        "url": "http://{address of cloud}",
        "token": "twotoken-of-the-tests-5f0c9a71d2e84b36"
      }
    }
  }
}