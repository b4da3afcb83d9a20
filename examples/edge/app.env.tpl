APP_TOKEN={{APP_TOKEN | shell}}
