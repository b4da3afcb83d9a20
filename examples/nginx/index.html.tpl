<h1>{{SITE_NAME}}, release {{RELEASE_TAG}}</h1>
